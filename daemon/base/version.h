#pragma once

#define GPUWIRE_VERSION "0.1.0"
