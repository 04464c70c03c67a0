#include "gradsmith/cli/command.h"
#include "gradsmith/subjects/registry.h"

int main(int argc, char** argv) {
  return gradsmith::cli::run_command(argc, argv, gradsmith::subjects::built_in());
}
