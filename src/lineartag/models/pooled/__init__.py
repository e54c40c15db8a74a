"""The default model: a blend of score components, which `config.COMPONENT_TYPES` lists."""
