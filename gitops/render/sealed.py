from gitops.render.sops import RenderInput as Opened  # FORWARD
from gitops.render.sops import is_stand_in as is_stand_in  # FORWARD
from gitops.render.sops import load_input as open_file  # FORWARD
from gitops.render.sops import sops_format as format_of  # FORWARD
from gitops.render.sops import stand_in as stand_in  # FORWARD

__all__ = ["Opened", "format_of", "open_file"]  # FORWARD
