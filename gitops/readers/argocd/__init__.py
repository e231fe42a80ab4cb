"""The objects of Argo CD."""
