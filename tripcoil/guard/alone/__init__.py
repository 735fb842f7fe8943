"""The part of the server that a Guard with none plays for itself."""
