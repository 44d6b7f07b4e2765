"""NumPy in the infer table. What has no entry here is still a typed call to NumPy itself."""
