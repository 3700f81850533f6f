// for_tools.h: marks what the tools use of the compiler beyond its public headers.
#ifndef PLUMB_SUPPORT_FOR_TOOLS_H
#define PLUMB_SUPPORT_FOR_TOOLS_H

// In a self-contained build the tools share the compiler's library, which then exports each
// declaration that begins with this. No other program may rely on them.
#define PLUMB_FOR_TOOLS __attribute__((visibility("default")))

#endif
