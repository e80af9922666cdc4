"""Models whose weights are kept only in FP8: frozen in memory, or loaded from a checkpoint."""
