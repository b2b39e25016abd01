"""Where scoring runs. A runner takes a job folder and fills an answers folder."""
