from running import *  # noqa: F403
