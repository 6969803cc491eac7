"""Finding, sampling and cropping the tiles to pretrain on."""
