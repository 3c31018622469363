"""How tables and logs spell which of a task's rival algorithms leads their mixture."""

NO_LEADER = "none"
"""Stands in a table's column `leader` where no algorithm leads."""
LEADS = "_is_leader"
"""The suffix of columns such as `bigram_is_leader`, which say whether that algorithm leads."""
