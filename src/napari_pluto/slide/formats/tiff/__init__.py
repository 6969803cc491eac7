"""TIFF slides, and the scanners' formats that are TIFFs."""
