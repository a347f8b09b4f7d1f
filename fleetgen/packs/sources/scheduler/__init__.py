"""The queues of Kueue, KAI and Volcano: which jobs wait, for how long, and against which quota."""
