"""What the name of a cell type means."""

import re

_TUMOUR = re.compile(
    r"((invasive|viable|epithelial or|epithelial) )?(tumou?r|neoplastic|malignant|cancer|carcinoma)"
    r"( (or )?epitheli(al|um))?( (cells?|nucleus|nuclei))?"
)


def is_tumour(type_name: str) -> bool:
    """Whether a name means tumour cells. "Non-tumour" and "tumour stroma" do not."""
    return bool(_TUMOUR.fullmatch(" ".join(re.findall(r"[^\W_]+", type_name.casefold()))))
