"""The calibrated statistic: features, their products, and its null distribution."""
