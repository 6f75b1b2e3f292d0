"""Reading behaviour as labs save it. Importing this package loads neither pandas nor NumPy."""
