// Linked into the static binary. A static glibc still loads the modules that the machine's
// nsswitch.conf names, and they are built for another libc. Only these two are built in.

#include <nss.h>

__attribute__((constructor)) static void use_built_in_sources(void) {
    __nss_configure_lookup("hosts", "files dns");
    __nss_configure_lookup("passwd", "files");
}
