// The operations that ir/schema.h describes.
include "tensor.td"
include "dispatch.td"
