"""What `tripcoil run` is made of: the process's environment, the watch on its conduct, and its process tree."""
