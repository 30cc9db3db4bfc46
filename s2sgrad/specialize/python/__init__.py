"""Python's data model: functions, objects, containers, operators, loops and exceptions."""
