// SPIRV-Cross includes this, and kernels use nothing of it.
