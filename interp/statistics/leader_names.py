"""How tables and logs spell which of a task's rival algorithms leads their mixture."""

NO_LEADER = "none"
"""Stands in a table's column `leader` where no algorithm leads."""
LEADS = "_is_leader"
"""Follows an algorithm's name, in the name of the column that says whether it leads."""
