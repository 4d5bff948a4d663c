"""Linear and kernel projections, all solved as one generalised eigenproblem."""
