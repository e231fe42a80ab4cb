"""The objects of Flux and the Flux Operator."""
