// For all of the repository's JavaScript: .ci/run uses it from the root.
import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import html from "eslint-plugin-html";
import globals from "globals";
import typescript from "typescript-eslint";

export default defineConfig(
  globalIgnores(["**/dist/", "**/target/", "**/.venv/"]),
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  // These hand functions to a browser.
  { files: ["test/js/browser.mjs", "test/js/pages*.mjs"], languageOptions: { globals: globals.browser } },
  { files: ["**/*.html"], plugins: { html }, languageOptions: { globals: globals.browser } },
  {
    files: ["**/*.ts"],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
    // The official packages' hooks must return promises, with or without anything to await.
    rules: { "@typescript-eslint/require-await": "off" },
  },
);
