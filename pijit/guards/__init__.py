"""What compiled code assumes of the values that it meets, and when it assumes less."""
