"""Models of pandas objects. None of these modules imports pandas."""
