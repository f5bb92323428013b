"""The work-stealing thread pool that runs the tasks of a kernel."""
