from gitops.review.comparisons import Comparison as Pair  # FORWARD

__all__ = ["Pair"]  # FORWARD
