"""Reading a family for a caller: views of instances and tasks, history and plans. Nothing here records."""
