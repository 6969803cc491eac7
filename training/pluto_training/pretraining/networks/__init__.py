"""The student, the teacher and their schedules."""
