export interface PluginSettings {
  readonly node: string;
  /** Where it looks for cliques. */
  readonly namespace: string;
  readonly cliqueID: string;
  readonly server: string;
  readonly token: string;
  /** Holds nvidia-imex and nvidia-imex-ctl. */
  readonly imexFolder: string;
}
