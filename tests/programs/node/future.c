// Claims to hold a V8 that no Node.js has, and uses 300 ms of CPU time.
#include "../burn.h"

int major __asm__("_ZN2v88internal7Version6major_E") = 99;
int minor __asm__("_ZN2v88internal7Version6minor_E") = 0;

int main(void) { burn(300); }
