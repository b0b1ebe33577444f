from ..formats.folders import WriteFile as WriteFile  # MOVING
from ..formats.folders import new_folder as new_folder
