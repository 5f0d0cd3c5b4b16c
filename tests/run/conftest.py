from support.running import run as run
