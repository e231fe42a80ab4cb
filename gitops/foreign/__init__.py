"""Follows the objects of Flux and Argo CD, by turning each into an App."""
