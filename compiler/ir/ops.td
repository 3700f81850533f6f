// The operations that ir/schema.h describes.
include "tensor/tensor.td"
include "dispatch/dispatch.td"
