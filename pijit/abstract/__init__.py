"""Abstract interpretation: the values, state and joins that capture and the infer table share."""
