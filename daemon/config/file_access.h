// Whether this process could open a file that a spec names. Nothing is opened, since that could
// create the file, move it aside or block.
#pragma once

#include "daemon/config/reader.h"

struct file_obstacle {
    const char *cause; // NULL if there is none
    bool is_folder;    // it lies in the file's folder, and not in the file
    bool is_missing;   // that folder does not exist
};

struct file_obstacle file_obstacle_of(const struct file_use *use);

// Fails for the first of the files that could not be written.
bool files_are_writable(const struct file_use *uses, struct error *error);
