"""The section for seeing and correcting the tissue, which the panel shows under several tabs."""
