"""Scripted agents for `tripcoil demo`. The model is a script; the spans, the server and the Guard are real."""
