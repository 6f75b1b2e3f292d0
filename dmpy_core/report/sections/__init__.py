"""The page's sections. Each is a function from the results and the gallery to blocks."""
