"""Finding ink, folds and blur, which analyses leave out."""
