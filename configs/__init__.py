"""The named recipes, installed as `tfcap.configs`."""
