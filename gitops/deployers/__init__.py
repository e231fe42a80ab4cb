"""The objects with which Flux and Argo CD deploy, and the files of this repository that they name."""
