"""Array mathematics that knows nothing of models: convergence and importance sampling."""
