from gitops.render.helm import run_template as run_template  # FORWARD
