"""What the name of a class means."""

import re

_TUMOUR = re.compile(
    r"((invasive|viable|epithelial or|epithelial) )?(tumou?r|neoplastic|malignant|cancer|carcinoma)"
    r"( (or )?epitheli(al|um))?( (cells?|nucleus|nuclei))?"
)


def words_of(name: str) -> str:
    """The name in lower case, with single spaces for its punctuation."""
    return " ".join(re.findall(r"[^\W_]+", name.casefold()))


def is_tumour(type_name: str) -> bool:
    """Whether a name means tumour cells. "Non-tumour" and "tumour stroma" do not."""
    return bool(_TUMOUR.fullmatch(words_of(type_name)))
