"""Where the scored nuclei lie: in which compartment of the tissue, and how far from a border."""
