project: fleet
