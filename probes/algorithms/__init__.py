"""Which of a task's rival algorithms does the model follow, and with which heads?"""
