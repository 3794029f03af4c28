"""From a scheduled step to GLSL: one module for each template in glsl/, and the code that they share."""
