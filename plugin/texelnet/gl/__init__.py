"""Everything that talks to OpenGL. The only package that imports moderngl."""
