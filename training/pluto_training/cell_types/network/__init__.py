"""Training the network of a cell-types head, on crops that are cut and restained on the training device."""
