from gitops.engine.merged_results import joined_plans as joined_plans  # FORWARD
